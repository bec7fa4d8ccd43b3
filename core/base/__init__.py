"""What every layer needs: requests, options, rates, caveats and errors. The commonest are imported from here."""

from faultlens.core.base.caveats import Caveat, Code
from faultlens.core.base.errors import UserError, brief, unknown
from faultlens.core.base.method import option
from faultlens.core.base.rates import Rate, rate, share
from faultlens.core.base.request import Request

__all__ = ["Caveat", "Code", "Rate", "Request", "UserError", "brief", "option", "rate", "share", "unknown"]

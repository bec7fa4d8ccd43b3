"""The names under which the launcher hands things to the dashboard's server."""

# Carries the launcher's --model, --data and so on to the dashboard, as JSON.
SUBJECT_VARIABLE = "FAULTLENS_SUBJECT"
# The files that --trust-code was given for, as JSON. Only the launcher sets it, so no page can add one.
TRUSTED_VARIABLE = "FAULTLENS_TRUSTED"
# The access token, in shared mode.
TOKEN_VARIABLE = "FAULTLENS_TOKEN"
# Tells visitors apart there.
VISITOR_COOKIE = "faultlens_visitor"
# The access token of one's own dashboard behind a proxy, and its name in a link: Jupyter takes `token` for its own.
PROXY_TOKEN_VARIABLE = "FAULTLENS_PROXY_TOKEN"
PROXY_TOKEN_PARAMETER = "access"

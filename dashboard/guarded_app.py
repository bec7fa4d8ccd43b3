"""The entry point when the browser may be elsewhere: the same app, for known host names, and behind any token."""

import os
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from faultlens.core.base.launch_variables import PROXY_TOKEN_VARIABLE, TOKEN_VARIABLE
from faultlens.dashboard.server.gate import Gate, KnownHosts

guards = [Middleware(KnownHosts, hosts=st.get_option("server.allowedHosts"))]
if token := os.environ.get(TOKEN_VARIABLE) or os.environ.get(PROXY_TOKEN_VARIABLE):
    guards.append(Middleware(Gate, token=token))

app = st.App(Path(__file__).with_name("app.py"), middleware=guards)

"""The entry point in shared mode: the same app, behind the gate."""

import os
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from faultlens.core.store.requests import TOKEN_VARIABLE
from faultlens.dashboard.server.gate import Gate

app = st.App(Path(__file__).with_name("app.py"), middleware=[Middleware(Gate, token=os.environ[TOKEN_VARIABLE])])

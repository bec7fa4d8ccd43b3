"""The entry point: `streamlit run dashboard/app.py`."""

from faultlens.dashboard.frame import serve

if __name__ == "__main__":
    serve()

"""The Streamlit app: its entry points, and the frame around every page."""

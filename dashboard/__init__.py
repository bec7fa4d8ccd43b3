"""The Streamlit app's frame, and the widgets that pages share."""

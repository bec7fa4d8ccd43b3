"""What belongs to one person: their models and data sets, and in shared mode their runs."""

"""Reading and writing image and palette files."""

"""What commands print: tables, progress and advice."""

"""The commands, one module for each subject. `cli.main` lists them."""

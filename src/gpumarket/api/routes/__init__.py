"""The routes, one module for each subject. `api.app` lists them."""

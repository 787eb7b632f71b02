"""A bundle's state after further events and items. `update` writes it, and the live server holds it."""

"""The fitting methods. To add one, write its module and list it in registry.py."""

"""The commands that edit and show the lists, and the controller's side of them."""

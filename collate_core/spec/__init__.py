"""Plain, checked data that all other layers share."""

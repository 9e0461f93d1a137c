"""Tables, networks and UAI files in; validated arrays and graphs out."""

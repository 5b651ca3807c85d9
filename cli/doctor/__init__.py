"""`doctor`: tries what each command needs, and changes nothing."""

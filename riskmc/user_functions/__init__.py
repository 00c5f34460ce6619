"""Load users' Python functions, bind their arguments, call them and validate what they return."""

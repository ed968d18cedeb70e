"""What `launch ray` and `tune` share: a connection to Ray, and ranks as its actors."""

"""What a user's class is given, what else it brings, and what trying it shows."""

"""Qt parts that both widgets use."""

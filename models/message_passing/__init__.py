"""A looped transformer block that passes messages, its tokens, and how errors in them add up."""

"""Language, vision-language and matching models, with the work on shared images and token prefixes done once."""

"""Step 2: what each user had done before each event, and before each split."""

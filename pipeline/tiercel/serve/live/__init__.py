"""The live loop of `serve --database`: events in, impressions out, and what follows from both."""

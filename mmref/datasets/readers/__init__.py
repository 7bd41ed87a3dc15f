"""One reader for each annotation format. All of them fill a `Collector`, and none judges a box."""

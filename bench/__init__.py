"""`make bench`: each module here whose name starts with `bench_` is one benchmark."""

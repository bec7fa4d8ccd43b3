"""What lies behind the marks of charts. `marks` is the mechanism, and each kind of mark has a module."""

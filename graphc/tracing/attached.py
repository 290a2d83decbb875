"""The base of `Tensor`. In the stub beside this file, it declares the members that other modules attach."""

AttachedMembers = object

"""Models of other libraries, which take part in a search like tabmill's own families.

The engine calls `host`. Each library has one module, named like its family, whose `ADAPTER`
implements `common.Adapter`.
"""

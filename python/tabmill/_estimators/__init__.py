"""The scikit-learn estimators: the base classes, and one module for each family."""

try:
    import sklearn.base  # noqa: F401
except ImportError as error:
    raise ImportError(
        "tabmill's estimators need scikit-learn: pip install 'tabmill[sklearn]'. "
        "tabmill.fit works without it"
    ) from error

"""Linear and logistic regression, ROC curves, and their results."""

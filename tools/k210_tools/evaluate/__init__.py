"""Accuracy of the float and the integer model on one data set."""

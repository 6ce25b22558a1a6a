"""What estimators are designed and tested on."""

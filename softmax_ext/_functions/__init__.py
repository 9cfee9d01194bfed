"""The public functions on logits, and the optimiser steps."""

"""The pairs of link prediction: which edges are held out, and their negatives."""

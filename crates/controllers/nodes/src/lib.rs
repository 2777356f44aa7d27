//! The controllers of nodes, and of the pods that they lose.

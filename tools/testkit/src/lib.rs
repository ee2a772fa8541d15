//! Starts real coordinator clusters and Redis servers on loopback.

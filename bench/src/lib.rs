//! The load generator behind `shardvec bench`.

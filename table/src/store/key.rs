//! The two kinds of key, as an index stores them.

use std::hash::{BuildHasher, Hash};

use compact_str::CompactString;
use shardvec_protocol::{Keys, string_id};

pub trait StoredKey: Clone + Eq + Hash + Send + Sync {
    /// The key as a batch holds it.
    type Given<'a>: Copy;

    /// # Panics
    /// If the keys are of the other kind. Requests are converted before they get here.
    fn at(keys: &Keys, at: usize) -> Self::Given<'_>;
    fn id(key: Self::Given<'_>) -> u64;
    fn hash_with(key: Self::Given<'_>, hasher: &impl BuildHasher) -> u64;
    fn new(key: Self::Given<'_>) -> Self;
    fn given(&self) -> Self::Given<'_>;
    fn is(&self, key: Self::Given<'_>) -> bool;
    fn collect<'a>(keys: impl Iterator<Item = Self::Given<'a>>) -> Keys;
    fn heap_bytes(key: Self::Given<'_>) -> usize;
}

/// Aligned to four, so that an index entry takes 12 bytes rather than 16.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Id(u64);

impl StoredKey for Id {
    type Given<'a> = u64;

    #[inline(always)]
    fn at(keys: &Keys, at: usize) -> u64 {
        let Keys::Ints(ids) = keys else { panic!("string keys reached an integer table") };
        ids[at]
    }

    #[inline(always)]
    fn id(key: u64) -> u64 {
        key
    }

    #[inline(always)]
    fn hash_with(key: u64, hasher: &impl BuildHasher) -> u64 {
        hasher.hash_one(key)
    }

    fn new(key: u64) -> Self {
        Self(key)
    }

    #[inline(always)]
    fn given(&self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn is(&self, key: u64) -> bool {
        self.given() == key
    }

    fn collect<'a>(keys: impl Iterator<Item = Self::Given<'a>>) -> Keys {
        Keys::Ints(keys.collect())
    }

    fn heap_bytes(_: u64) -> usize {
        0
    }
}

/// Short keys lie inside the index entry.
impl StoredKey for CompactString {
    type Given<'a> = &'a str;

    #[inline(always)]
    fn at(keys: &Keys, at: usize) -> &str {
        let Keys::Strings(keys) = keys else { panic!("integer keys reached a string table") };
        keys.get(at)
    }

    #[inline(always)]
    fn id(key: &str) -> u64 {
        string_id(key)
    }

    #[inline(always)]
    fn hash_with(key: &str, hasher: &impl BuildHasher) -> u64 {
        hasher.hash_one(key)
    }

    fn new(key: &str) -> Self {
        key.into()
    }

    #[inline(always)]
    fn given(&self) -> &str {
        self
    }

    #[inline(always)]
    fn is(&self, key: &str) -> bool {
        self == key
    }

    fn collect<'a>(keys: impl Iterator<Item = Self::Given<'a>>) -> Keys {
        Keys::Strings(keys.collect())
    }

    fn heap_bytes(key: &str) -> usize {
        if key.len() > size_of::<Self>() { key.len().next_multiple_of(16) } else { 0 }
    }
}

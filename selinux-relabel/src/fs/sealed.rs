//! Values as bytes that show their version and any damage: a header line, a hash of the rest, and
//! the value in the `borsh` encoding. That encoding stores no names, so the order of a stored
//! type's fields and variants is its format.

use borsh::{BorshDeserialize, BorshSerialize};

pub(crate) fn seal(header: &[u8], value: &impl BorshSerialize) -> Vec<u8> {
    let body = borsh::to_vec(value).expect("no list of ours has 2^32 items");
    [header, &stable_hash(&body).to_le_bytes(), &body].concat()
}

pub(crate) fn unseal<T: BorshDeserialize>(header: &[u8], bytes: &[u8]) -> Option<T> {
    let (hash, body) = bytes.strip_prefix(header)?.split_first_chunk()?;
    if u64::from_le_bytes(*hash) == stable_hash(body) { borsh::from_slice(body).ok() } else { None }
}

/// FNV-1a. Unlike the standard library's hash, it is the same in every build.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

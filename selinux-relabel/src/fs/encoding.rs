//! Values as bytes that show their version and any damage: a header line, a hash of the rest, and
//! the value in the `borsh` encoding.

use borsh::{BorshDeserialize, BorshSerialize};

/// Implements the encoding for a struct's fields, or an enum's variants. borsh's own derive would add
/// ten crates to every runtime's build. The order and the numbers given here are the stored format.
macro_rules! encoded {
    (struct $name:ident { $($field:ident),* $(; skip $($skipped:ident),*)? }) => {
        impl borsh::BorshSerialize for $name {
            fn serialize<W: std::io::Write>(&self, to: &mut W) -> std::io::Result<()> {
                $(borsh::BorshSerialize::serialize(&self.$field, to)?;)*
                Ok(())
            }
        }
        impl borsh::BorshDeserialize for $name {
            fn deserialize_reader<R: std::io::Read>(from: &mut R) -> std::io::Result<Self> {
                Ok(Self {
                    $($field: borsh::BorshDeserialize::deserialize_reader(from)?,)*
                    $($($skipped: Default::default(),)*)?
                })
            }
        }
    };
    (enum $name:ident { $($tag:literal => $variant:ident $(($value:ident))?),* }) => {
        impl borsh::BorshSerialize for $name {
            fn serialize<W: std::io::Write>(&self, to: &mut W) -> std::io::Result<()> {
                match self {
                    $(Self::$variant $(($value))? => {
                        to.write_all(&[$tag])?;
                        $(borsh::BorshSerialize::serialize($value, to)?;)?
                    })*
                }
                Ok(())
            }
        }
        impl borsh::BorshDeserialize for $name {
            fn deserialize_reader<R: std::io::Read>(from: &mut R) -> std::io::Result<Self> {
                match <u8 as borsh::BorshDeserialize>::deserialize_reader(from)? {
                    $($tag => {
                        $(let $value = borsh::BorshDeserialize::deserialize_reader(from)?;)?
                        Ok(Self::$variant $(($value))?)
                    })*
                    _ => Err(std::io::ErrorKind::InvalidData.into()),
                }
            }
        }
    };
}
pub(crate) use encoded;

pub(crate) fn seal(header: &[u8], value: &impl BorshSerialize) -> Vec<u8> {
    let body = borsh::to_vec(value).expect("no list of ours has 2^32 items");
    [header, &stable_hash(&body).to_le_bytes(), &body].concat()
}

pub(crate) fn unseal<T: BorshDeserialize>(header: &[u8], bytes: &[u8]) -> Option<T> {
    let (hash, body) = bytes.strip_prefix(header)?.split_first_chunk()?;
    let body = (u64::from_le_bytes(*hash) == stable_hash(body)).then_some(body)?;
    borsh::from_slice(body).ok()
}

/// FNV-1a. Unlike the standard library's hash, it is the same in every build.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

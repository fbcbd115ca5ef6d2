//! Decodes the line tables of code objects. The interpreter's own function for this may take locks.

/// The line of the instruction at index `instruction`, from a table of Python 3.10: pairs of a length in bytes and a
/// change of line.
pub fn from_line_table(table: &[u8], first_line: i32, instruction: usize) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (first_line, 0);
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|change| *change != NO_LINE);
        line = line.wrapping_add(change.unwrap_or(0).into());
        end += usize::from(length);
        if 2 * instruction < end {
            return change.and(u32::try_from(line).ok());
        }
    }
    None
}

/// The same from a table of a later release. Each entry begins with the only byte whose top bit is set, which has the
/// entry's form and its number of instructions.
pub fn from_location_table(table: &[u8], first_line: i32, instruction: usize) -> Option<u32> {
    const NO_LOCATION: u8 = 15;
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (first, rest) = entry.split_first()?;
        let form = first >> 3 & 15;
        line = line.wrapping_add(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed_varint(rest),
            _ => 0,
        });
        end += usize::from(first & 7) + 1;
        if instruction < end {
            return u32::try_from(line).ok().filter(|_| form != NO_LOCATION);
        }
    }
    None
}

/// Six bits in each byte, the lowest first. The lowest bit of all is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value =
        bytes.iter().take(length).rev().fold(0_u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    if value & 1 == 0 { (value >> 1).cast_signed() } else { -(value >> 1).cast_signed() }
}

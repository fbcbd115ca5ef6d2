//! The tables of a process in JSON: agents, and the names that records refer to by number.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Scanner, handle};
use crate::capture::Agent;
use crate::error::Result;
use crate::parse;

#[derive(Default)]
pub struct Tables {
    /// For each kind of buffer record, its name and those of its operations.
    pub kinds: Vec<(String, Vec<String>)>,
    /// By correlation id.
    pub marker_texts: FxHashMap<u64, String>,
    /// Names and descriptions.
    pub counters: FxHashMap<u64, (String, String)>,
    /// Ranges of `kernel_names`, by kernel id. One string is cheaper, since most loaded kernels are never launched.
    kernels: FxHashMap<u64, Range<usize>>,
    kernel_names: String,
}

impl Tables {
    pub fn kernel_name(&self, id: u64) -> Option<&str> {
        self.kernel_names.get(self.kernels.get(&id)?.clone())
    }

    pub fn kernel_symbol(&mut self, json: &mut Scanner) -> Result<()> {
        let (mut id, start, mut is_formatted) = (0, self.kernel_names.len(), false);
        read_object! { json,
            b"kernel_id" => id = json.integer()?,
            b"kernel_name" if !is_formatted => self.kernel_names += &json.text()?,
            b"formatted_kernel_name" => {
                let name = json.text()?;
                is_formatted = !name.is_empty();
                if is_formatted {
                    self.kernel_names.replace_range(start.., &name);
                }
            },
        }
        // The entries that fill gaps in the ids have the id 0 and no name.
        if id != 0 || self.kernel_names.len() > start || self.kernels.is_empty() {
            self.kernels.insert(id, start..self.kernel_names.len());
        }
        Ok(())
    }

    pub fn counter(&mut self, json: &mut Scanner) -> Result<()> {
        let (mut id, mut name, mut description) = Default::default();
        read_object! { json,
            b"id" => id = handle(json)?,
            b"name" => name = json.text()?.into_owned(),
            b"description" => description = json.text()?.into_owned(),
        }
        self.counters.insert(id, (name, description));
        Ok(())
    }

    pub fn strings(&mut self, json: &mut Scanner) -> Result<()> {
        read_object! { json,
            b"buffer_records" => json.each(|json| self.kind(json))?,
            b"marker_api" => json.each(|json| self.marker_text(json))?,
        }
        Ok(())
    }

    fn kind(&mut self, json: &mut Scanner) -> Result<()> {
        let (mut name, mut operations) = (String::new(), Vec::new());
        read_object! { json,
            b"kind" => name = json.text()?.into_owned(),
            b"operations" => json.each(|json| json.text().map(|name| operations.push(name.into_owned())))?,
        }
        self.kinds.push((name, operations));
        Ok(())
    }

    fn marker_text(&mut self, json: &mut Scanner) -> Result<()> {
        let (mut id, mut text) = Default::default();
        read_object! { json,
            b"key" => id = handle(json)?,
            b"value" => text = parse::marker_text(&json.text()?),
        }
        self.marker_texts.insert(id, text);
        Ok(())
    }
}

/// An agent, as in JSON's `agents` and in rocpd's `extdata`.
pub fn agent(json: &mut Scanner) -> Result<Agent> {
    const GPU: u64 = 2;
    let mut agent = Agent::default();
    read_object! { json,
        b"id" => agent.key = handle(json)?,
        b"type" => agent.is_gpu = json.integer()? == GPU,
        b"node_id" => agent.node = parse::to_u32(json.integer()?),
        // It is -1 for an agent of no known type.
        b"logical_node_type_id" => {
            agent.index = Some(json.float()?).filter(|it| *it >= 0.0).map(|it| it as u32)
        },
        b"name" => agent.arch = json.text()?.into_owned(),
        b"product_name" => agent.product = json.text()?.into_owned(),
        b"domain" => agent.properties.domain = json.integer()?,
        b"location_id" => agent.properties.location_id = json.integer()?,
        b"device_id" => agent.properties.device_id = json.integer()?,
        b"gfx_target_version" => agent.properties.gfx_target_version = json.integer()?,
        b"uuid" => agent.properties.unique_id = unique_id(json)?,
    }
    Ok(agent)
}

/// KFD's serial number is the UUID's `value`, or in later releases its first eight bytes.
fn unique_id(json: &mut Scanner) -> Result<u64> {
    if !json.is_at_object()? {
        return json.skip().map(|()| 0);
    }
    let mut bytes = [0; 8];
    read_object! { json,
        b"value" => bytes = json.integer()?.to_le_bytes(),
        b"bytes" => if json.is_at_object()? {
            read_object! { json,
                &[.., b'e', digit @ b'0'..=b'7'] => bytes[usize::from(digit - b'0')] = json.integer()? as u8,
            }
        } else {
            let mut slots = bytes.iter_mut();
            let mut store = |byte| slots.next().into_iter().for_each(|slot| *slot = byte as u8);
            json.each(|json| json.integer().map(&mut store))?
        },
    }
    Ok(u64::from_le_bytes(bytes))
}

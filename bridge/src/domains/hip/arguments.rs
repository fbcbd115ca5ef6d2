//! Converts the types of `hip_sys` to those of the records.

use hip_sys::Class;
use rocm_otel_model::{Arguments, Awaited, Direction, Geometry, Memory};

use super::functions::FunctionInfo;

pub fn direction(direction: hip_sys::Direction) -> Direction {
    match direction {
        hip_sys::Direction::HostToHost => Direction::HostToHost,
        hip_sys::Direction::HostToDevice => Direction::HostToDevice,
        hip_sys::Direction::DeviceToHost => Direction::DeviceToHost,
        hip_sys::Direction::DeviceToDevice => Direction::DeviceToDevice,
    }
}

pub fn memory(memory: hip_sys::Memory) -> Memory {
    match memory {
        hip_sys::Memory::Device => Memory::Device,
        hip_sys::Memory::Host => Memory::Host,
        hip_sys::Memory::Managed => Memory::Managed,
    }
}

/// The grid and workgroup of a launch, if its arguments have them.
#[inline(always)]
pub fn geometry(arguments: hip_sys::Arguments) -> Option<Geometry> {
    let hip_sys::Arguments::Launch { grid, workgroup, shared_bytes, .. } = arguments else { return None };
    let workgroup = workgroup.map(|size| u16::try_from(size).unwrap_or(u16::MAX));
    (grid != [0; 3]).then_some(Geometry { grid, workgroup, shared_bytes })
}

/// Leaves out what the arguments don't contain: a kernel's name, a graph's version, a copy's GPU and the current
/// device.
#[inline]
pub fn translate(function: &FunctionInfo, arguments: hip_sys::Arguments) -> Arguments {
    use hip_sys::Arguments as Hip;
    match (function.abi.class(), arguments) {
        (Class::Launch, _) | (_, Hip::Launch { .. }) => {
            Arguments::Launch { kernel: None, geometry: geometry(arguments) }
        }
        (_, Hip::Copy { bytes, kind }) => {
            Arguments::Copy { bytes, direction: kind.map(direction), gpu: None }
        }
        (Class::Copy, _) => Arguments::Copy { bytes: None, direction: None, gpu: None },
        (_, Hip::Fill { bytes }) => Arguments::Fill { bytes: Some(bytes) },
        (Class::Fill, _) => Arguments::Fill { bytes: None },
        (_, Hip::Allocate { bytes, memory: kind, .. }) => Arguments::Allocate { bytes, memory: memory(kind) },
        (Class::Synchronize, Hip::Event { event }) => Arguments::Synchronize(Awaited::Event(event as u64)),
        (Class::Synchronize, _) => Arguments::Synchronize(Awaited::Stream),
        (_, Hip::Event { event }) if function.records_event => Arguments::RecordEvent(event as u64),
        (_, Hip::Event { event }) if !event.is_null() => Arguments::Event(event as u64),
        (_, Hip::Graph { exec }) if !exec.is_null() => Arguments::Graph(exec as u64),
        (_, Hip::Device { ordinal }) => Arguments::Device(ordinal),
        _ => Arguments::None,
    }
}

//! A process that a fault can aim at: a coordinator or a client.

use std::rc::Rc;

use anyhow::{Result, bail};
use rsc_testkit::{Coordinator, Process};

use super::machine::Machine;
use crate::history::{ProcessId, Role};

/// One process of a client.
pub(crate) struct Client {
    pub(crate) id: ProcessId,
    pub(crate) role: Role,
    pub(crate) machine: Rc<Machine>,
    pub(crate) process: Process,
}

#[derive(Clone)]
pub(crate) enum Target<'w> {
    Coordinator(&'w Coordinator, &'w Rc<Machine>),
    Client(Rc<Client>),
}

impl<'w> Target<'w> {
    pub(crate) fn coordinator(&self) -> Result<&'w Coordinator> {
        match self {
            Self::Coordinator(node, _) => Ok(node),
            Self::Client(_) => bail!("{} is no coordinator", self.name()),
        }
    }

    pub(crate) fn process(&self) -> &Process {
        match self {
            Self::Coordinator(node, _) => node,
            Self::Client(client) => &client.process,
        }
    }

    pub(crate) fn machine(&self) -> Rc<Machine> {
        match self {
            Self::Coordinator(_, machine) => Rc::clone(machine),
            Self::Client(client) => client.machine.clone(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.process().name()
    }
}

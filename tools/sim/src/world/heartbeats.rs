//! The heartbeat route: carries out what [`Leader::handle_heartbeat`](rsc_core::Leader::handle_heartbeat) says, as the server does.
//!
//! A deposed leader answers whatever it can without a quorum.

use std::rc::Rc;
use std::time::Duration;

use rsc_core::{Changes, HeartbeatAction, PendingHeartbeat};
use rsc_protocol::http::ErrorCode;

use super::{ClientHeartbeat, HeartbeatAnswer, OpenHeartbeat, Peer, World};
use crate::coverage::Probe;
use crate::ids::Pid;
use crate::limits::{LEADER_WAIT, ms};

impl World {
    pub(crate) fn send_heartbeat(&mut self, request: ClientHeartbeat) {
        let request = Rc::new(request);
        self.request(request.from, |world| world.route_heartbeat(request, world.now + LEADER_WAIT));
    }

    fn route_heartbeat(&mut self, request: Rc<ClientHeartbeat>, deadline: Duration) {
        let stale = self.coordinator.deposed().filter(|_| self.one_in(2));
        match stale.or(self.coordinator.leader()) {
            Some(node) => {
                let (group, member) = request.member.clone();
                let call = PendingHeartbeat::new(self.stream.clone(), group, member, &request.body);
                self.coordinator.tickets += 1;
                let ticket = self.coordinator.tickets;
                self.coordinator.open.insert(ticket, OpenHeartbeat { request, node, call, held_until: None });
                self.resume(node, move |world| world.handle_heartbeat(ticket));
            }
            None if self.now < deadline => {
                self.after(ms(100), move |world| {
                    // A node keeps a request only while its client is there.
                    if world.is_alive(request.from) {
                        world.route_heartbeat(request, deadline);
                    }
                })
            }
            None => self.answer(request, Err(Some(ErrorCode::QuorumUnavailable))),
        }
    }

    fn handle_heartbeat(&mut self, ticket: u64) {
        let Some(mut open) = self.coordinator.open.remove(&ticket) else { return };
        let node = open.node;
        let Some((leader, state)) = self.coordinator.leader_view(node) else { return };
        let action = leader.handle_heartbeat(state, &mut open.call, self.now);
        self.plan_poll(node);
        let go_on = move |world: &mut Self, has_quorum| {
            if has_quorum {
                world.resume(node, move |world| world.handle_heartbeat(ticket));
            } else if let Some(open) = world.coordinator.open.remove(&ticket) {
                world.answer(open.request, Err(Some(ErrorCode::QuorumUnavailable)));
            }
        };
        open.held_until = None;
        match action {
            HeartbeatAction::Reply(reply) => {
                if self.coordinator.leader() != Some(node) {
                    self.hit(Probe::StaleReply);
                }
                return self.answer(open.request, reply.map_err(|rejection| Some(rejection.code())));
            }
            HeartbeatAction::ConfirmLeadership => {
                let delay = self.latency();
                self.after(delay, move |world| go_on(world, world.coordinator.leader() == Some(node)));
            }
            HeartbeatAction::Propose(op) => self.propose(node, op, go_on),
            HeartbeatAction::Hold { until } => {
                open.held_until = Some(until);
                self.on(node, until - self.now, move |world| world.end_hold(ticket));
            }
        }
        self.coordinator.open.insert(ticket, open);
    }

    fn end_hold(&mut self, ticket: u64) {
        if self.coordinator.open.get(&ticket).is_some_and(|open| open.held_until.is_some()) {
            self.handle_heartbeat(ticket);
        }
    }

    fn answer(&mut self, request: Rc<ClientHeartbeat>, answer: HeartbeatAnswer) {
        self.reply(request.from, move |it| {
            (request.on_reply)(it, request.from, &request.body.request_id, answer)
        });
    }

    fn tickets(&self, wanted: impl Fn(&OpenHeartbeat) -> bool) -> Vec<u64> {
        self.coordinator.open.iter().filter(|(_, open)| wanted(open)).map(|(ticket, _)| *ticket).collect()
    }

    pub(super) fn wake_heartbeats(&mut self, node: Pid, changes: &Changes) {
        for ticket in self.tickets(|it| it.node == node && changes.members.contains(&it.request.member)) {
            self.on(node, Duration::ZERO, move |world| world.end_hold(ticket));
        }
    }

    /// A node is gone, and with it the requests that it had.
    pub(super) fn break_heartbeats(&mut self, node: Pid) {
        for ticket in self.tickets(|open| open.node == node) {
            if let Some(open) = self.coordinator.open.remove(&ticket) {
                self.answer(open.request, Err(None));
            }
        }
    }

    /// A client closes the connection of one request, or all of its connections.
    pub(crate) fn hang_up(&mut self, pid: Pid, request_id: Option<String>) {
        let Some(delay) = self.transit(pid, Peer::Coordinator) else { return };
        self.after(delay, move |world| {
            world
                .close(|it| it.from == pid && request_id.as_ref().is_none_or(|id| *id == it.body.request_id));
        });
    }

    /// Breaks these requests' connections, which both ends notice.
    pub(crate) fn close(&mut self, wanted: impl Fn(&ClientHeartbeat) -> bool) {
        for ticket in self.tickets(|open| wanted(&open.request)) {
            let Some(open) = self.coordinator.open.remove(&ticket) else { continue };
            if let Some((leader, _)) =
                self.coordinator.leader_view(open.node).filter(|_| open.held_until.is_some())
            {
                leader.closed(&open.call, self.now);
                self.plan_poll(open.node);
            }
            self.answer(open.request, Err(None));
        }
    }
}

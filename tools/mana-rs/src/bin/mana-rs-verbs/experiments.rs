// SPDX-License-Identifier: GPL-2.0

//! Harmless experiments that answer open questions about the device. One that is inconclusive gives
//! no answer.

use std::{net::IpAddr, time::Duration};

use mana_rs::Message;
use nix::errno::Errno;
use verbs::{Context, eventually, sys::*};

use crate::{
    end::{self, End},
    steps::tell,
};

pub fn run(context: &Context, address: IpAddr) {
    let answers = [
        ("max_cq_entries", largest_cq(context)),
        (
            "send_flush_cqe",
            flushes_sends(context, address).map(u64::from),
        ),
    ];
    for (question, answer) in answers {
        if let Some(answer) = answer {
            tell(Message::Answer(question.into(), answer));
        }
    }
}

/// The largest power of two that the device accepts, up to what libfabric's RxM asks for.
fn largest_cq(context: &Context) -> Option<u64> {
    let mut largest = None;
    for power in 6..=18 {
        match context.create_cq(1 << power) {
            Ok(_) => largest = Some(1 << power),
            Err(Errno::EPROTO) => break,
            Err(_) => return None,
        }
    }
    largest
}

/// Whether the move to the error state gives an error CQE for the send side too. libmana flushes a
/// side only after one.
fn flushes_sends(context: &Context, address: IpAddr) -> Option<bool> {
    const WAIT: Duration = Duration::from_secs(2);
    let ends = [End::new(context).ok()?, End::new(context).ok()?];
    end::connect(context, address, &ends).ok()?;
    let [end, _] = &ends;
    // The peer has no receive, so the send stays outstanding.
    end.post_receive().and_then(|()| end.post_send(1)).ok()?;
    let error = ibv_qp_attr {
        qp_state: IBV_QPS_ERR,
        ..Default::default()
    };
    end.qp.modify(error, IBV_QP_STATE).ok()?;
    eventually(WAIT, || end.completions.receives.poll())?;
    Some(eventually(WAIT / 4, || end.completions.sends.poll()).is_some())
}

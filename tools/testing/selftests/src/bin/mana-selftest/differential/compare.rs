// SPDX-License-Identifier: GPL-2.0

//! Comparing two traces, field by field.
//!
//! Addresses are left out. A handle is replaced by a description of the object that it stands for,
//! so that a command which names the wrong object still differs.

use manasim::{Field, FieldKind, Traced};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The commands of one step of the scenario.
pub struct Step<Command> {
    pub name: &'static str,
    pub commands: Vec<Command>,
}

/// A command, in terms that are the same from one run to the next.
#[derive(PartialEq)]
pub struct Described {
    pub name: String,
    fields: BTreeMap<String, String>,
}

/// Fields that change with each message, or with the QP numbers.
const INCIDENTAL: [&str; 4] = ["message_id", "activity_id", "dest_qpn", "src_port"];
/// Fields that hold an id from a space of its own. All other handles share one space.
const ID_SPACES: [&str; 3] = ["eq_id", "pd_id", "doorbell"];
/// Fields of replies whose values no later command names.
const NEVER_NAMED: [&str; 6] = ["key", "lkey", "rkey", "cq_id", "wq_id", "queue_ids"];

/// What each handle stands for.
#[derive(Default)]
struct Origins(HashMap<(Option<usize>, u64), String>);

impl Origins {
    fn key(field: &Field, value: u64) -> (Option<usize>, u64) {
        (
            ID_SPACES.iter().position(|space| *space == field.name),
            value,
        )
    }

    fn describe_field(&self, field: &Field) -> String {
        let describe = |&value: &u64| match field.kind {
            FieldKind::Address if field.name == "pages" => "page".into(),
            FieldKind::Handle if INCIDENTAL.contains(&&*field.name) => (value != 0).to_string(),
            FieldKind::Handle => self
                .0
                .get(&Self::key(field, value))
                .cloned()
                .unwrap_or(value.to_string()),
            _ => value.to_string(),
        };
        field
            .values
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn describe(&mut self, step: &str, traced: Traced) -> Described {
        let fields = traced
            .request
            .iter()
            .filter(|field| !INCIDENTAL[..2].contains(&&*field.name));
        let mut fields: BTreeMap<_, _> = fields
            .map(|it| (it.name.clone(), self.describe_field(it)))
            .collect();
        fields.insert("status".into(), format!("{:?}", traced.status));
        let origin = match &*traced.command {
            "create_dma_region" => format!("<{} bytes>", fields["length"]),
            "create_queue" => format!(
                "<EQ of device {} on vector {}>",
                fields["device"], fields["vector"]
            ),
            "create_cq" => format!("<CQ of {}>", fields["region"]),
            "create_wq_obj" => format!("<WQ of {}>", fields["wq_region"]),
            command => format!("<{command} of {step}>"),
        };
        let handles = traced
            .reply
            .iter()
            .filter(|field| field.kind == FieldKind::Handle);
        for field in handles.filter(|field| !NEVER_NAMED.contains(&&*field.name)) {
            self.0
                .insert(Self::key(field, field.values[0]), origin.clone());
        }
        Described {
            name: traced.command,
            fields,
        }
    }
}

/// Describes a whole run, which starts with no driver loaded.
pub fn describe(steps: Vec<Step<Traced>>) -> Vec<Step<Described>> {
    let mut origins = Origins::default();
    let describe = |Step { name, commands }| Step {
        name,
        commands: Vec::into_iter(commands)
            .map(|it| origins.describe(name, it))
            .collect(),
    };
    steps.into_iter().map(describe).collect()
}

/// The names of a step's commands. EQs that go together may do so in any order, and the model checks
/// that of each one's own commands.
fn order(step: &Step<Described>) -> Vec<&str> {
    let mut names = Vec::from_iter(step.commands.iter().map(|it| it.name.as_str()));
    let ends_eq = |name| matches!(name, "generate_test_eqe" | "disable_queue");
    for run in names.chunk_by_mut(|a, b| ends_eq(*a) && ends_eq(*b)) {
        run.sort();
    }
    names
}

/// Every way in which two runs differ, one line each.
pub fn differences(theirs: &[Step<Described>], ours: &[Step<Described>]) -> BTreeSet<String> {
    let all_theirs: Vec<_> = theirs.iter().flat_map(|step| &step.commands).collect();
    let mut found = BTreeSet::new();
    for (theirs, ours) in theirs.iter().zip(ours) {
        let mut report = |text: String| found.insert(format!("{}: {text}", ours.name));
        let [their_names, our_names] = [theirs, ours].map(order);
        let count = |names: &[&str], name: &str| names.iter().filter(|it| **it == name).count();
        let same_count = |name: &&&str| count(&their_names, name) == count(&our_names, name);
        if their_names
            .iter()
            .filter(same_count)
            .ne(our_names.iter().filter(same_count))
        {
            report("the order".into());
        }
        for name in their_names
            .iter()
            .chain(&our_names)
            .filter(|name| !same_count(name))
        {
            report(format!(
                "{name} is sent {}, then {} times",
                count(&their_names, name),
                count(&our_names, name)
            ));
        }

        let mut unmatched: Vec<_> = theirs.commands.iter().collect();
        let mut take = |wanted: &dyn Fn(&Described) -> bool| {
            unmatched
                .iter()
                .position(|it| wanted(it))
                .map(|index| unmatched.remove(index))
        };
        let changed: Vec<_> = ours
            .commands
            .iter()
            .filter(|our| take(&|it| it == *our).is_none())
            .collect();
        for our in changed {
            // A command that only moved to another step has its twin there.
            if !same_count(&&our.name.as_str()) && all_theirs.contains(&our) {
                continue;
            }
            let Some(their) = take(&|it| it.name == our.name) else {
                println!("only we send {}: {:?}", our.name, our.fields);
                report(format!("{} has no counterpart", our.name));
                continue;
            };
            for (field, value) in &our.fields {
                let their_value = their.fields.get(field).map_or("absent", String::as_str);
                if their_value != value {
                    report(format!(
                        "{}.{field} is {their_value}, then {value}",
                        our.name
                    ));
                }
            }
        }
    }
    found
}

//! The sentences of a finding: its rule's, with the words in braces filled in.

use selinux_relabel::internal::Places;
use selinux_relabel::{Host, Level};

use super::{command, distinct, list, name};
use crate::explain::facts::{Basis, Doubt, Facts, Owner};
use crate::explain::finding::Finding;
use crate::explain::input::Platform::{Kubernetes, Standalone, Unknown};
use crate::explain::rules::Certainty;
use crate::explain::rules::phrases::{of_a_doubt, of_an_obstacle, phrase};
use crate::explain::types::{self, System};
use crate::format::sentences::{self, WITHOUT_THE_OPTION};
use crate::format::{escape, short, suggest};

pub struct Words<'a> {
    finding: &'a Finding,
    facts: &'a Facts,
    places: &'a Places,
}

impl<'a> Words<'a> {
    pub fn of(finding: &'a Finding, places: &'a Places) -> Self {
        Self { finding, facts: &finding.facts, places }
    }

    pub fn cause(&self) -> String {
        let hedge = match self.finding.certainty() {
            Certainty::Certain => "",
            Certainty::Probable => "probably ",
            Certainty::Possible => "possibly ",
        };
        let dropped = self.facts.dropped_context.as_ref().map(sentences::dropped_context);
        let dropped = dropped.map(|why| format!("; {why}")).unwrap_or_default();
        let (obstacle, _) = of_an_obstacle(self.facts.obstacle);
        format!("{hedge}{}{dropped}{obstacle}", self.fill(self.finding.rule.cause))
    }

    /// What is not known, and how to find out.
    pub fn unsure(&self) -> String {
        match (self.finding.doubt(), self.finding.rule.unsure) {
            (None, _) => String::new(),
            (Some(doubt), own) if own.is_empty() || doubt == Doubt::Trimmed => {
                self.fill(of_a_doubt(doubt))
            }
            (_, own) => self.fill(own),
        }
    }

    pub fn advice(&self) -> String {
        let (rule, facts) = (self.finding.rule, self.facts);
        let (_, instead) = of_an_obstacle(facts.obstacle);
        if !instead.is_empty() {
            return self.fill(instead);
        }
        if facts.dropped_context.is_some() && facts.obstacle.is_none() {
            return format!("From now on, {WITHOUT_THE_OPTION}.");
        }
        let platforms = [
            (Kubernetes, "Kubernetes", rule.for_pods),
            (Standalone, "Podman or Docker", rule.for_containers),
        ];
        let own = platforms.map(|(platform, title, text)| match facts.platform() {
            Unknown if !text.is_empty() => format!("{title}: {text}"),
            known if known == platform => text.into(),
            _ => String::new(),
        });
        let parts = [rule.advice.into()].into_iter().chain(own).chain(["{will_it_last}".into()]);
        distinct(parts.map(|part| self.fill(&part))).join(" ")
    }

    /// What is filled in is never searched for braces, since a file's name may have some.
    fn fill(&self, text: &str) -> String {
        let mut parts = text.split('{');
        let start = parts.next().unwrap_or_default().to_owned();
        parts.filter_map(|part| part.split_once('}')).fold(start, |text, (word, rest)| {
            text + &phrase(word, self.facts).map_or_else(|| self.value(word), |it| self.fill(it))
                + rest
        })
    }

    /// The words that stand for data.
    fn value(&self, word: &str) -> String {
        let (Finding { problem, evidence, .. }, facts) = (self.finding, self.facts);
        let (holders, flags) =
            (|| list(facts.holders.iter().map(name)), || suggest::flags_for(self.places));
        let wanted =
            || facts.wanted.clone().unwrap_or_else(|| Host::detect().file_label(&Level::shared()));
        let host_path = facts.suspects.iter().find(|suspect| suspect.is_host_path);
        match word {
            "label" => facts.target.as_ref().map_or("what the record leaves out".into(), short),
            "wanted" if facts.level.is_none() => wanted().type_name().into(),
            "wanted" => short(&wanted()),
            "option" if facts.system == System::Talos => format!("context={}", wanted()),
            // Unless its manifest fixes the level, a pod's categories do not last.
            "option" => wanted().with_level(Level::shared()).mount_option(),
            "holders" if facts.holders.is_empty() => String::new(),
            "holders" if facts.basis == Basis::Messages => format!("; it concerns {}", holders()),
            "holders" => format!(", the level of {}", holders()),
            "quoted" if facts.quoted.is_empty() => String::new(),
            "quoted" => format!(" ({})", escape::list(&facts.quoted)),
            "alert" => escape::shell(facts.quoted.first().map_or("*", String::as_str)),
            "path" => host_path.map_or("DIR".into(), |it| escape::shell(&it.name)),
            "command" => list(facts.fixes.iter().map(|fix| command(fix, self.places))),
            "problem" => problem.as_deref().unwrap_or("some entries cannot be read").into(),
            "level" => facts.host_paths_level().map(ToString::to_string).unwrap_or_default(),
            "check" => match facts.subjects()[..] {
                [Owner::Pod(pod)] if !pod.uid.is_empty() => {
                    let pod = escape::shell(pod.name.as_ref().unwrap_or(&pod.uid));
                    format!("`relabel-helper check --pod {pod}{}`", flags())
                }
                _ if facts.platform() == Standalone => "`ls -RZ`".into(),
                _ => format!("`relabel-helper check --pod NAMESPACE/NAME{}`", flags()),
            },
            "find" => match (problem, &evidence.inode) {
                (Some(_), _) => self.fill("Run this as root: {problem}."),
                _ if !facts.suspects.is_empty() => "The file itself was found by its inode.".into(),
                (_, Some((disk, inode))) => format!(
                    "On its machine, `find \"$(findmnt -nfo TARGET {})\" -xdev -inum {inode}` finds the file.",
                    escape::shell(format!("/dev/{disk}"))
                ),
                _ => {
                    "Run this on its machine while it exists, with --engine-root if need be.".into()
                }
            },
            "boolean" => {
                let (file, name) =
                    facts.target.as_ref().and_then(types::boolean).unwrap_or_default();
                format!("`setsebool -P {name} on`, which lets every container use {file}")
            }
            _ => unreachable!("no rule has the word {word}"),
        }
    }
}

#[test]
fn every_rule_has_whole_sentences_even_without_any_fact() {
    let places = Places { kubelet_root: "/kubelet".into(), ..Places::default() };
    for rule in crate::explain::rules::all() {
        for hint in [Kubernetes, Standalone, Unknown] {
            let finding = Finding::new(rule, Facts { hint, ..Facts::default() });
            let words = Words::of(&finding, &places);
            for text in [words.cause(), words.unsure(), words.advice()] {
                let has_a_blank = text.ends_with(' ')
                    || ["  ", " .", " ,", "()", "{"].iter().any(|it| text.contains(it));
                assert!(!has_a_blank, "{text}");
            }
        }
    }
}

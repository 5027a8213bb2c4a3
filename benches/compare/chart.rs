//! The chart in the docs: how many times faster than opencontainers/selinux, case by case.

use std::fmt::Write;

const LEFT: f64 = 260.0;
/// The scale is logarithmic: so many pixels for each doubling.
const DOUBLING: f64 = 100.0;

#[derive(Default)]
pub struct Chart {
    bars: Vec<(String, f64)>,
}

impl Chart {
    pub fn add(&mut self, case: &str, ratio: f64) {
        self.bars.push((case.into(), ratio));
    }

    pub fn to_svg(&self) -> String {
        let bottom = 44 + 24 * self.bars.len();
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='880' height='{}' font-family='sans-serif' font-size='13'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='12' y='22' font-weight='bold'>Times faster than opencontainers/selinux (log scale)</text>\n",
            bottom + 26
        );
        for ratio in [1.0_f64, 2.0, 4.0, 8.0, 16.0] {
            let (x, y) = (LEFT + DOUBLING * ratio.log2(), bottom + 16);
            _ = writeln!(
                svg,
                "<path d='M{x} 36V{bottom}' stroke='#ccc'/><text x='{x}' y='{y}' text-anchor='middle'>{ratio}x</text>"
            );
        }
        for (y, (case, ratio)) in (42..).step_by(24).zip(&self.bars) {
            let (width, baseline) = ((DOUBLING * ratio.log2()).max(0.0), y + 14);
            _ = writeln!(
                svg,
                "<text x='12' y='{baseline}'>{case}</text><rect x='{LEFT}' y='{y}' width='{width:.0}' height='18' fill='#2a6f97'/>\
                 <text x='{:.0}' y='{baseline}'>{ratio:.1}x</text>",
                LEFT + width + 6.0
            );
        }
        svg + "</svg>\n"
    }
}

//! This module implements `make picture`, which takes the README's picture of `decant status --watch`. It rolls a fleet in
//! the lab, runs the command in a pseudo-terminal, and saves what that terminal shows as an SVG file.

use std::{fmt::Write, path::Path, time::Duration};

use anyhow::Result;
use decant_lab::{
    Lab, Options,
    objects::{self, Object, STOP_MS},
    terminal::Terminal,
    wait,
};
use serde_json::json;

const PICTURE: &str = "docs/guides/watch-the-fleet.svg";
const COLUMNS: u16 = 100;
const ROWS: u16 = 24;
/// The size of a character's cell, and the margin around the screen, in pixels.
const CELL_WIDTH: f64 = 8.4;
const CELL_HEIGHT: f64 = 18.;
const MARGIN: f64 = 12.;
const BACKGROUND: &str = "#16181d";
const FOREGROUND: &str = "#d7dae0";
/// The terminal's first eight colours.
const PALETTE: [&str; 8] = [BACKGROUND, "#f47067", "#6bc46d", "#e3b341", "#6cb6ff", "#dcbdfb", "#56d4dd", FOREGROUND];

pub fn run(decant: &Path) -> Result<()> {
    let lab = Lab::start(Options { install: true, ..Options::default() })?;
    lab.kubectl(&["apply", "-k", "config/rollouts/"])?;
    let _controller = lab.run_controller(decant, &[])?;
    let (api, name) = (&lab.api, |n: usize| format!("worker-{n:02}"));
    let labels = |n: usize| json!({"pool": "web", "topology.kubernetes.io/zone": format!("eu-west-1{}", ["a", "b", "c"][(n - 1) / 24])});
    api.create_all((1..=72).map(|n| objects::node(&name(n)).with(json!({"metadata": {"labels": labels(n)}}))))?;
    api.create(&objects::namespace("shop"))?;
    let slow = json!({"metadata": {"annotations": {STOP_MS: "4000"}}});
    api.create_all((0..144).map(|n| objects::pod("shop", &format!("job-{n}"), &name(n / 2 + 1)).with(slow.clone())))?;
    api.create_all([objects::pod("shop", "db", &name(9)), objects::budget("shop", "db", json!({"minAvailable": 1}))])?;
    api.create(
        &objects::object("decant.dev/v1", "DrainPolicy", "", "web")
            .with(json!({"spec": {"nodeSelector": {}, "maxUnavailable": 5}})),
    )?;
    api.create(&objects::drain("firmware", &name(61)).with(json!({"spec": {"reason": "BIOS 2.4"}})))?;
    let work = json!({"work": objects::step("reboot"), "reboot": true, "maxParallel": 6});
    api.create(&objects::rollout("kernel", json!({"pool": "web"}), work))?;

    let terminal = Terminal::run(lab.command(decant, &lab.kubeconfig).args(["status", "--watch"]), COLUMNS, ROWS)?;
    let screen = wait::until_after(Duration::from_mins(5), "a screen with a node in each state", || {
        let screen = terminal.screen();
        let (text, parts) = (screen.contents(), ["needs a person", "D draining", "W at work", "Queued #1", "q quit"]);
        Ok((parts.iter().all(|part| text.contains(part)) && text.matches('+').count() > 16).then_some(screen))
    })?;
    println!("{}", screen.contents());
    Ok(std::fs::write(decant_lab::repository().join(PICTURE), svg(&screen)?)?)
}

/// Returns the colours of the text and of the background of a cell, and whether the text is bold.
fn look(cell: &vt100::Cell) -> (&'static str, &'static str, bool) {
    let colour = match cell.fgcolor() {
        vt100::Color::Idx(index) => PALETTE[usize::from(index) % PALETTE.len()],
        _ if cell.dim() => "#8b949e",
        _ => FOREGROUND,
    };
    if cell.inverse() { (BACKGROUND, colour, cell.bold()) } else { (colour, BACKGROUND, cell.bold()) }
}

fn svg(screen: &vt100::Screen) -> Result<String> {
    let (width, height) = (f64::from(COLUMNS) * CELL_WIDTH + 2. * MARGIN, f64::from(ROWS) * CELL_HEIGHT + 2. * MARGIN);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"14\">\n\
         <rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"{BACKGROUND}\"/>\n"
    );
    let is_blank = |cell: &vt100::Cell| cell.contents().trim().is_empty() && !cell.inverse();
    for row in 0..ROWS {
        let cells: Vec<_> = (0..COLUMNS).filter_map(|column| Some((column, screen.cell(row, column)?))).collect();
        // Each word is placed by itself, so that the columns line up in any font.
        let words = cells.chunk_by(|(_, a), (_, b)| look(a) == look(b) && is_blank(a) == is_blank(b));
        for word in words.filter(|word| !is_blank(word[0].1)) {
            let (colour, background, is_bold) = look(word[0].1);
            let (x, y) = (MARGIN + f64::from(word[0].0) * CELL_WIDTH, MARGIN + f64::from(row) * CELL_HEIGHT);
            let length = word.len() as f64 * CELL_WIDTH;
            if background != BACKGROUND {
                writeln!(
                    svg,
                    r#"<rect x="{x:.1}" y="{y}" width="{length:.1}" height="{CELL_HEIGHT}" fill="{background}"/>"#
                )?;
            }
            let text = word.iter().map(|(_, cell)| cell.contents()).collect::<String>();
            let (text, weight) =
                (text.replace('&', "&amp;").replace('<', "&lt;"), if is_bold { r#" font-weight="bold""# } else { "" });
            writeln!(
                svg,
                r#"<text x="{x:.1}" y="{}" textLength="{length:.1}" fill="{colour}"{weight}>{text}</text>"#,
                y + 14.
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}

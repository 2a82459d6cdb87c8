"""Reports, opened from disk. The `page` fixture fails a test on any error or outside request."""

import csv
import io
import subprocess
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

# For each stage: what it reads, and the titles of the charts that its report must have.
STAGES = {
    "groups": ("sites", ["When groups set out", "Groups by size"]),
    "classes": ("sites", ["Passes by the time of their class", "Classes by size"]),
    "forecast": ("sites", ["Appearances by hour"]),
    "companions": ("convoy", ["Joint trips by date"]),
    "plates": ("convoy", ["Plates in two places at once"]),
    "outliers": ("sites", ["Score by rank"]),
    "traffic": ("sites", ["Space-time diagram of the route", "Passes by hour of the week"]),
    "periods": ("sites", ["How alike the slots are", "The slots of the largest patterns"]),
    "prepare": ("fleets", ["What became of the fixes"]),
    "trips": ("fleets", ["Trips by the hour in which they begin", "The θ curve"]),
    "areas": ("fleets", ["Fixes in each area", "How k was chosen"]),
    "similar": ("fleets", ["Groups by size"]),
    "segments": ("fleets", ["Clusters by size"]),
    "hotspots": ("fleets", ["Traffic by slot"]),
}
MONDAY = datetime(2024, 3, 4)
ACCENT = [0xB8, 0x48, 0x0A]
ONE_PIXEL = bytes.fromhex("47494638396101000100800000ff00000000002c00000000010001000002024401003b")


def write_csv(path, rows):
    path.parent.mkdir(exist_ok=True)
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    path.write_text(text.getvalue())


def write_weekly_site(directory, plates, checkpoints, lons=None):
    """Writes a site where `plates` pass `checkpoints` together in four consecutive weeks."""
    passes = [
        (plate, MONDAY + timedelta(weeks=week, hours=8, minutes=order + 2 * step), checkpoint)
        for week in range(4)
        for order, plate in enumerate(plates)
        for step, checkpoint in enumerate(checkpoints)
    ]
    write_csv(directory / "passes.csv", [("plate", "time", "checkpoint"), *passes])
    if lons:
        write_csv(directory / "checkpoints.csv", [("checkpoint", "lon", "lat"), *zip(checkpoints, lons, [-17] * 4)])
    return directory


def write_convoy_site(directory):
    """Writes a site where A and B drive together at varying hours, and TWIN is read at checkpoints 100 km apart."""
    passes = []
    for day in range(20):
        start = MONDAY + timedelta(days=day, minutes=day * 317 % 1300)
        for checkpoint in range(5):
            for lag, plate in enumerate("AB"):
                passes.append((plate, start + timedelta(minutes=2 * checkpoint, seconds=5 * lag), f"G{checkpoint}"))
            for other in range(30):
                independent_time = MONDAY + timedelta(
                    days=day, minutes=(other * 47 + day * other * 13) % 1400 + 2 * checkpoint
                )
                passes.append((f"N{other}X{other}", independent_time, f"G{checkpoint}"))
            for road in "GF":
                passes.append(
                    ("TWIN", MONDAY + timedelta(days=day, hours=23, minutes=2 * checkpoint), f"{road}{checkpoint}")
                )
    write_csv(directory / "passes.csv", [("plate", "time", "checkpoint"), *passes])
    checkpoints = [
        (f"{road}{checkpoint}", 10 + checkpoint / 50, lat)
        for road, lat in (("G", 50), ("F", 51))
        for checkpoint in range(5)
    ]
    write_csv(directory / "checkpoints.csv", [("checkpoint", "lon", "lat"), *checkpoints])
    return directory


@pytest.fixture
def run_stage(myrmex, tmp_path):
    def write_report(stage, *arguments):
        subprocess.run([myrmex, "run", stage, *arguments, "--out", tmp_path / stage], check=True, capture_output=True)
        return tmp_path / stage

    return write_report


def open_report(page, directory):
    page.goto((directory / "report.html").as_uri())
    page.wait_for_selector("body[data-ready]")


def wait_for_render(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def capture_map(page):
    wait_for_render(page)
    return page.locator(".map canvas").evaluate("canvas => canvas.toDataURL()")


def find_pixels(page, colour):
    """Returns the coordinates of the map's pixels that have `colour`."""
    wait_for_render(page)
    script = """(canvas, [red, green, blue]) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const found = [];
        for (let at = 0; at < data.length; at += 4) {
            if (Math.abs(data[at] - red) + Math.abs(data[at + 1] - green) + Math.abs(data[at + 2] - blue) < 4) {
                found.push({ x: (at / 4) % canvas.width, y: Math.floor(at / 4 / canvas.width) });
            }
        }
        return found;
    }"""
    return page.locator(".map canvas").evaluate(script, colour)


def get_table_rows(page):
    return page.locator(".listing tbody tr")


def expect_chart(container, title):
    chart = container.locator(".chart", has=container.page.get_by_role("img", name=title, exact=True))
    chart.scroll_into_view_if_needed()
    expect(chart.locator(".trace, .hm").first).to_be_attached()


@pytest.mark.parametrize("stage", STAGES)
def test_report_has_map_charts_and_selectable_rows_and_fits_mobile_viewport(page, demo, run_stage, tmp_path, stage):
    input_name, charts = STAGES[stage]
    sites = (
        [write_convoy_site(tmp_path / "convoy")] if input_name == "convoy" else sorted((demo / input_name).iterdir())
    )
    open_report(page, run_stage(stage, *sites))
    expect(page.get_by_role("table", name="sites").locator("tbody tr")).to_have_count(len(sites))
    expect(page.locator(".scale-bar")).to_contain_text("m")
    for title in charts:
        expect_chart(page.locator(".plots"), title)

    initial_image = capture_map(page)
    get_table_rows(page).first.click()
    assert capture_map(page) != initial_image
    for tab in page.locator(".tabs button").all():
        tab.click()
        get_table_rows(page).first.click()
        expect(page.locator(".panel").get_by_role("button", name="Close")).to_be_visible()

    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def test_group_shows_route_timetable_and_evidence_and_is_selectable_on_map(page, run_stage, tmp_path):
    site = write_weekly_site(tmp_path / "site", ["AA1", "BB2"], ["G1", "G2", "G3", "G4"], [10, 10.01, 10.02, 10.03])
    open_report(page, run_stage("groups", site))
    assert find_pixels(page, ACCENT) == []
    page.get_by_role("button", name="Group 1: 2 vehicles").click()
    panel = page.locator(".panel")
    expect(panel.locator(".stops li")).to_have_text(["08:00 G1", "08:02 G2", "08:04 G3", "08:06 G4"])
    expect_chart(panel, "Timetable")
    expect_chart(panel, "Time by checkpoint")
    expect(panel.locator("option")).to_have_count(4)
    expect(panel.get_by_role("table", name="evidence").locator("tbody tr")).to_have_count(32)

    route = find_pixels(page, ACCENT)
    page.locator(".map canvas").click(position={"x": 300, "y": 20})
    expect(get_table_rows(page).first).not_to_have_attribute("aria-current", "true")
    page.locator(".map canvas").click(position=route[len(route) // 2])
    expect(get_table_rows(page).first).to_have_attribute("aria-current", "true")


def test_table_supports_numeric_sort_search_and_keyboard_navigation(page, demo):
    open_report(page, demo)
    with open(demo / "descriptions.csv") as file:
        groups = list(csv.DictReader(file))
    for extreme in (min, max):
        page.locator(".listing th").get_by_role("button", name="unusualness").click()
        expected = extreme(float(group["unusualness"]) for group in groups)
        assert float(get_table_rows(page).first.locator("td").nth(7).inner_text()) == expected

    get_table_rows(page).first.press("Enter")
    page.keyboard.press("ArrowDown")
    expect(get_table_rows(page).nth(1)).to_have_attribute("aria-current", "true")
    page.keyboard.press("Escape")
    expect(page.locator(".findings")).to_be_visible()

    initial_image = capture_map(page)
    member = groups[0]["members"].split()[0]
    page.get_by_role("searchbox").fill(member.lower())
    expect(get_table_rows(page)).to_have_count(sum(member in group["members"] for group in groups))
    assert capture_map(page) != initial_image
    page.get_by_role("searchbox").fill("no such words")
    expect(page.get_by_text("No row matches.")).to_be_visible()


def test_the_slider_steps_through_the_slots(page, demo):
    open_report(page, demo / "hotspots")
    with open(demo / "hotspots/hotspots.csv") as file:
        slots = sorted({row["slot"] for row in csv.DictReader(file)})
    seen = {capture_map(page)}
    for slot in slots[:2]:
        page.get_by_role("slider").press("ArrowRight")
        expect(page.locator(".slider output")).to_have_text(slot.replace("T", " "))
        seen.add(capture_map(page))
    assert len(seen) == 3


def test_selecting_single_position_limits_zoom(page, demo, run_stage):
    open_report(page, run_stage("forecast", *sorted((demo / "sites").iterdir())))
    get_table_rows(page).first.click()
    wait_for_render(page)
    expect(page.locator(".scale-bar")).to_contain_text("km")


def test_markup_in_names_is_escaped(page, run_stage, tmp_path):
    plates = ["</script><script>alert(1)</script>", "<img src=http://127.0.0.1:9/x onerror=alert(2)>"]
    checkpoints = ['<a href="//x">G1</a>', "<!--<script>", "<b>&amp;</b>", "__proto__"]
    open_report(
        page,
        run_stage("groups", write_weekly_site(tmp_path / "<i>site", plates, checkpoints, [10, 10.01, 10.02, 10.03])),
    )
    get_table_rows(page).first.click()
    expect(page.locator(".panel .facts")).to_contain_text(" ".join(sorted(plates)).replace("> <img", ">, <img"))
    expect_chart(page.locator(".panel"), "Time by checkpoint")
    expect(page.locator(".panel .chart").last.locator(".ytick")).to_have_text(checkpoints)
    expect(page.locator("main").locator("img, script, a")).to_have_count(0)


def test_data_without_positions_has_tables_and_charts_and_no_map(page, run_stage, tmp_path):
    open_report(
        page, run_stage("groups", write_weekly_site(tmp_path / "site", ["AA1", "BB2"], ["G1", "G2", "G3", "G4"]))
    )
    get_table_rows(page).first.click()
    expect_chart(page.locator(".panel"), "Timetable")
    expect(page.locator(".map")).to_have_count(0)


def test_empty_result_shows_hint(page, run_stage, tmp_path):
    write_csv(tmp_path / "one.csv", [("plate", "time", "checkpoint"), ("A", MONDAY, "G")])
    open_report(page, run_stage("groups", tmp_path / "one.csv"))
    expect(page.locator(".advice").last).to_contain_text("more data")
    expect(page.locator(".map, .listing")).to_have_count(0)


def test_scale_bar_is_accurate_across_antimeridian(page, run_stage, tmp_path):
    lons = [179.985, 179.995, -179.995, -179.985]
    open_report(
        page, run_stage("groups", write_weekly_site(tmp_path / "site", ["AA1", "BB2"], ["G1", "G2", "G3", "G4"], lons))
    )
    get_table_rows(page).first.click()
    route = [pixel["x"] for pixel in find_pixels(page, ACCENT)]
    bar = page.locator(".scale-bar")
    metres = (max(route) - min(route)) / bar.bounding_box()["width"] * float(bar.inner_text().removesuffix(" m"))
    assert metres == pytest.approx(3190, rel=0.04)


def test_planar_tracks_get_a_map_in_metres(page, run_stage, tmp_path):
    fixes = [("A", MONDAY + timedelta(seconds=second), second, 0) for second in range(40)]
    write_csv(tmp_path / "walk.csv", [("vehicle", "time", "x", "y"), *fixes])
    open_report(page, run_stage("prepare", tmp_path / "walk.csv", "--columns", "x=3,y=4"))
    get_table_rows(page).first.click()
    expect(page.locator(".legend")).to_contain_text("as read")
    expect(page.locator(".scale-bar")).to_have_text("5 m")


def test_large_result_is_truncated_with_notice(page, run_stage, tmp_path):
    fixes = (
        (f"V{n}", MONDAY + timedelta(hours=n % 50, seconds=second), 10 + n % 250 / 50, 45 + n // 250 / 50)
        for n in range(50_000)
        for second in (0, 5)
    )
    write_csv(tmp_path / "wide.csv", [("vehicle", "time", "lon", "lat"), *fixes])
    result = run_stage("hotspots", tmp_path / "wide.csv")
    open_report(page, result)
    expect(page.get_by_text("The heat map has only the busiest 30,000 cells of 50,000.")).to_be_visible()
    expect(page.get_by_text("only the first 10,000 rows of 50,000. cells.csv has all")).to_be_visible()
    assert (result / "report.html").stat().st_size < 20e6


def test_tiles_are_requested_from_configured_server(page, run_stage, tmp_path):
    requested_paths = []

    class TileHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(ONE_PIXEL)

    with HTTPServer(("127.0.0.1", 0), TileHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        site = write_weekly_site(tmp_path / "site", ["AA1", "BB2"], ["G1", "G2", "G3", "G4"], [10, 10.01, 10.02, 10.03])
        open_report(page, run_stage("groups", site))
        image_without_tiles = page.locator(".map canvas").screenshot()
        open_report(page, run_stage("groups", site, "--tiles", origin + "/{z}/{x}/{y}.gif"))
        page.wait_for_load_state("networkidle")
        wait_for_render(page)
        assert page.locator(".map canvas").screenshot() != image_without_tiles
        server.shutdown()
    # The tile of 10.015° east and 17° south.
    assert "/15/17295/17954.gif" in requested_paths
    page.errors[:] = [error for error in page.errors if not error.startswith(f"request: {origin}/")]

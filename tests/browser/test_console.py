"""The console, as an analyst uses it."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

# Short enough for a plate, and without a slash, so that it can name a file too.
MARKUP = "<script>alert(1)<img src=x onerror=alert(1)>"


@contextmanager
def start_process(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def start_console(myrmex, page):
    """Starts `myrmex console` on some sites, and logs the page in. Returns the process, and the used login link."""
    with ExitStack() as stack:

        def start_local_console(*sites):
            process = stack.enter_context(start_process(myrmex, "console", "--listen", "127.0.0.1:0", *sites))
            link = process.stdout.readline().strip()
            page.goto(link)
            expect(get_heading(page, "No jobs yet")).to_be_visible()
            return process, link

        yield start_local_console
        # A page that outlived its server would log connection errors.
        page.goto("about:blank")


@pytest.fixture
def run_cluster_command(myrmex, demo, page, tmp_path):
    """Starts a coordinator with the sites `north` (online) and `south` (offline). Yields a command runner for it."""
    node = myrmex.with_name(myrmex.name + "-node")

    def run_command(*arguments):
        completed = subprocess.run(
            [myrmex, *arguments, "--data", "centre"], cwd=tmp_path, check=True, stdout=subprocess.PIPE
        )
        return completed.stdout.decode().strip()

    def start_server(program, name, *options):
        return start_process(program, "serve", "--data", name, *options, cwd=tmp_path, stderr=subprocess.PIPE)

    def wait_for_log(process, message):
        assert any(json.loads(line)["message"] == message for line in process.stderr)

    with ExitStack() as stack:
        coordinator = stack.enter_context(
            start_server(myrmex, "centre", "--listen", "127.0.0.1:0", "--console", "127.0.0.1:0")
        )
        wait_for_log(coordinator, "serving as the coordinator")
        for name, files in zip(["north", "south"], sorted((demo / "sites").iterdir())):
            subprocess.run([node, "ingest", "--data", name, files], cwd=tmp_path, check=True, capture_output=True)
            site = stack.enter_context(start_server(node, name, "--join", run_command("invite", name)))
            wait_for_log(site, "connected")
        site.terminate()
        wait_for_log(coordinator, "detached")
        yield run_command
        page.goto("about:blank")


def get_heading(page, name):
    return page.get_by_role("heading", name=name, exact=True)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_field(page, name):
    return page.locator(f"#option-{name}")


def open_section(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def open_form(page, stage):
    open_section(page, "New job")
    expect(get_heading(page, "New job")).to_be_visible()
    get_heading(page, stage).click()
    expect(get_heading(page, f"New job · {stage}")).to_be_visible()


def run_job(page, stage):
    open_form(page, stage)
    get_button(page, f"Run {stage}").click()
    expect(page.locator(".result")).to_be_visible()


def expect_http_error(page, status):
    """The browser logs every HTTP error status as an error."""
    assert [f"status of {status}" in error for error in page.errors] == [True]
    page.errors.clear()


def test_run_job_select_group_and_download_table(start_console, demo, page):
    start_console(*(demo / "sites").iterdir())
    assert "login" not in page.url
    open_section(page, "Sites")
    expect(page.get_by_text("4 of 4 sites online")).to_be_visible()

    run_job(page, "groups")
    expect(page.locator(".job-head").get_by_role("status")).to_have_text("done")
    expect(get_heading(page, json.loads((demo / "summary.json").read_text())["headlines"][0])).to_be_visible()
    page.locator(".findings li").first.click()
    expect(page.locator(".panel").get_by_role("heading", name="Evidence")).to_be_visible()
    expect(page.locator(".listing tr[aria-current]")).to_have_count(1)

    get_button(page, "Rounds").click()
    expect(page.get_by_role("row", name="ants, round 2")).to_contain_text(" B")
    expect(page.get_by_role("img", name="Convergence of ants").locator(".point").first).to_be_visible()

    get_button(page, "Downloads").click()
    with page.expect_download() as download:
        get_button(page, "groups.csv").click()
    assert download.value.suggested_filename == "groups.csv"
    assert download.value.path().read_bytes() == (demo / "groups.csv").read_bytes()


def test_hotspot_slider_and_comparison_of_cell_sizes(start_console, demo, page):
    start_console(*(demo / "fleets").iterdir())
    run_job(page, "hotspots")
    slot = page.locator(".slider output")
    canvas = page.locator(".map canvas")
    label = slot.inner_text()
    screenshot = canvas.screenshot()
    page.get_by_role("slider").press("PageUp")
    expect(slot).not_to_have_text(label)
    assert canvas.screenshot() != screenshot

    page.get_by_role("link", name="Run again").click()
    get_field(page, "cell").fill("2km")
    expect(page.get_by_text("was 600m")).to_be_visible()
    get_heading(page, "Cleaning tracks").click()
    get_field(page, "max-speed").fill("200km/h")
    get_field(page, "max-speed").press("Enter")
    expect(get_heading(page, "Job 1 beside job 2")).to_be_visible()
    differing = page.get_by_role("region", name="Parameters").locator("tbody td")
    expect(differing).to_have_text(["--cell", "600m", "2km", "--max-speed", "250km/h", "200km/h"])
    row_count_row = page.get_by_role("region", name="Figures").get_by_role("row", name="rows of hotspots")
    expect(row_count_row).to_contain_text("\N{MINUS SIGN}")
    left, right = (side.bounding_box() for side in page.locator(".side .result").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]

    open_section(page, "Jobs")
    for job in (2, 1):
        page.get_by_label(f"Compare job {job}").check()
    get_button(page, "Compare two").click()
    page.get_by_role("link", name="Run job 2 again").click()
    expect(get_field(page, "max-speed")).to_have_value("200km/h")


def test_form_shows_effective_defaults_and_focuses_invalid_field(start_console, demo, page):
    start_console(*(demo / "sites").iterdir())
    open_form(page, "classes")
    expect(get_field(page, "radius")).to_have_attribute("placeholder", "1")
    get_field(page, "preset").select_option("paper")
    expect(get_field(page, "radius")).to_have_attribute("placeholder", "0.006")

    get_field(page, "time-scale").fill("15")
    get_button(page, "Run classes").click()
    expect(get_field(page, "time-scale")).to_be_focused()
    expect(page.locator("#option-time-scale-fault")).to_contain_text("and a unit")
    expect_http_error(page, 400)
    get_button(page, "All or none").click()
    get_button(page, "Run classes").click()
    expect(page.get_by_text("Choose at least one site.")).to_be_visible()

    open_form(page, "prepare")
    get_button(page, "Run prepare").click()
    expect(page.locator(".notice")).to_contain_text("fixes")


def test_job_waiting_for_offline_site_shows_progress_and_can_be_cancelled(run_cluster_command, page):
    page.goto(run_cluster_command("login"))
    open_section(page, "Sites")
    expect(page.get_by_text("1 of 2 sites online")).to_be_visible()
    open_form(page, "classes")
    get_button(page, "Run classes").click()
    expect(page.locator(".in-hand .badge")).to_have_text(["done", "away"])
    get_button(page, "Cancel job").click()
    expect(page.get_by_text("Cancelled by local.")).to_be_visible()

    page.get_by_role("link", name="Run again").click()
    page.get_by_role("checkbox", name="south").uncheck()
    get_button(page, "Run").click()
    expect(page.locator(".result")).to_be_visible()
    open_section(page, "Jobs")
    expect(page.locator(".history .badge")).to_have_text(["done", "cancelled"])
    run_cluster_command("submit", "classes", "--detach")
    expect(page.locator(".history .badge")).to_have_text(["running", "done", "cancelled"])


def test_login_link_is_single_use_and_can_be_reissued(start_console, demo, page):
    process, link = start_console(next((demo / "sites").iterdir()))
    page.reload()
    get_button(page, "Log out").click()
    expect(page.get_by_text("You have logged out.")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("This link has been used")).to_be_visible()
    expect_http_error(page, 401)

    get_button(page, "Print a new link").click()
    page.goto(process.stdout.readline().strip())
    expect(get_heading(page, "No jobs yet")).to_be_visible()
    assert page.context.cookies() == []

    page.evaluate("localStorage.setItem('myrmex-token', 'of an earlier start')")
    open_section(page, "Sites")
    expect(page.get_by_text("Your session has ended.")).to_be_visible()
    expect_http_error(page, 401)


def test_markup_in_names_is_escaped_and_fits_mobile_viewport(start_console, page, tmp_path):
    rows = ["plate,time,checkpoint"]
    for week in range(6):
        for index, plate in enumerate(["<script>", "<img src=x>", "<b>3"]):
            for gate in range(4):
                time = datetime(2024, 3, 4, 8) + timedelta(weeks=week, minutes=index + 2 * gate)
                rows.append(f"{plate},{time},{MARKUP} {gate}")
    site = tmp_path / f"{MARKUP}.csv"
    site.write_text("\n".join(rows) + "\n")
    page.set_viewport_size({"width": 390, "height": 800})
    start_console(site)

    def expect_literal_text(text):
        expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()
        expect(page.locator("main script, main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

    open_section(page, "Sites")
    expect_literal_text(MARKUP)
    open_form(page, "groups")
    expect_literal_text(MARKUP)
    get_button(page, "Run groups").click()
    page.locator(".findings li").first.click()
    expect_literal_text(f"{MARKUP} 3")
    expect_literal_text("<img src=x>")
    get_button(page, "Rounds").click()
    expect_literal_text(MARKUP)
    run_job(page, "classes")
    open_form(page, "prepare")
    get_button(page, "Run prepare").click()
    expect(get_heading(page, "The job failed")).to_be_visible()
    expect_literal_text(MARKUP)
    open_section(page, "Jobs")
    expect(get_heading(page, "Jobs")).to_be_visible()
    expect_literal_text(MARKUP)

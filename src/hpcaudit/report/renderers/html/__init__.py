"""The report as one offline HTML page. Every table and plot is bounded, and so is the size of the page."""

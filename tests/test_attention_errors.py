def test_box_in_a_missing_frame_names_the_file_and_the_frame(sequence, utm, tmp_path):
    tracks = tmp_path / "tracks.txt"
    tracks.write_text("1,1,10,10,20,40,1\n99,1,10,10,20,40,1\n")
    status, _, message = utm("attention", sequence, tracks, "-o", tmp_path / "attention.png")
    assert status == 1 and "tracks.txt" in message and "frame 99" in message
